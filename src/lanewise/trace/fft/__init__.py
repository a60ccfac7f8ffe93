"""`np.fft`."""
