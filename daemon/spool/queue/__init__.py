"""Items: their admission, their order, their outcomes, and what an operator does with them."""
