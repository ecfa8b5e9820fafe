"""PyTorch's tensor operations, lowered to the primitives. `tensor.tensor` lists them all."""
