"""From messages to token ids and a grammar, in a process of its own for each model.

Templates, tokenizers and schemas come from customers, and only a process can be held to a limit of
time and memory. What runs there starts quickly, since it imports neither NumPy nor pydantic.
"""
