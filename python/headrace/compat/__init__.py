"""Other libraries' interfaces, on Headrace."""
