"""What the code shows about an array: its shape, dtype and device."""
