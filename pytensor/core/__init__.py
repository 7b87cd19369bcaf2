"""What every function is written over: tensors, numbers, promotion and the primitives."""
