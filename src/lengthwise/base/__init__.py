"""What every stage needs and none owns: compiling kernels, checking options, and the stated limits."""
