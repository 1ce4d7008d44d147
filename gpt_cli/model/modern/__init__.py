"""What the modern preset adds to the textbook model, and other optional parts."""
