"""The graph IR: plain immutable values, and the interpreter that says what they mean."""
