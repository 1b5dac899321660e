"""Three trainers in bfloat16 whose runs do not repeat, and patches to plant in them."""
