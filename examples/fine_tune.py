"""Fine-tune SmolLM2-135M-Instruct on a file of chats: python fine_tune.py CHATS [STEPS]

CHATS holds `messages`, ShareGPT or Alpaca records. The loss is on the assistant's turns.
"""

import sys
import tempfile

import transformers

import lengthwise as lw
from lengthwise.hf import Trainer

if not sys.argv[1:]:
    sys.exit(__doc__)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
path, steps = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20

chats = lw.read_chat(path, MODEL, max_length=1024)
print(f"{len(chats):,} chats; left out: {chats.left_out}")
val, train = chats.split(min(0.1, 32 / len(chats)), seed=0)

model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        learning_rate=1e-4,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=4,
        per_device_eval_batch_size=4,
        save_strategy="no",
        report_to=[],
    )
    trainer = Trainer(model, arguments, train_dataset=train, eval_dataset=val, layout=lw.ModelInputs(labels="text"))
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    print(f"validation loss: {before:.3f} before, {trainer.evaluate()['eval_loss']:.3f} after")

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
question = [{"role": "user", "content": "Name three uses of a paper clip."}]
inputs = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=True, return_tensors="pt")
answer = model.generate(**inputs.to(model.device), max_new_tokens=40, use_cache=True)
print(repr(tokenizer.decode(answer[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)))
