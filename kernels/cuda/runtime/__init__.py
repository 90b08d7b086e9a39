"""What every CUDA backend needs: the driver, NVRTC, launches and the measured limits."""
