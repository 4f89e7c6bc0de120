"""The code that fits each method's model. Each method has a `Learner` in a file of its own."""
