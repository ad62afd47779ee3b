"""What every package needs: errors, progress, safe writing, devices and workers."""
