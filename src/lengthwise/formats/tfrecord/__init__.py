"""TFRecord files, without TensorFlow: their framing, their messages, and the columns in them."""
