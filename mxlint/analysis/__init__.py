"""What a program does: its values, its calls into MXNet, and how often they run."""
