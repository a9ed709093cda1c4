"""The files of torch.save: PyTorch pickles, and the C library moves the records."""
