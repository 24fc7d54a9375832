"""Times two programs in alternating turns, and projects the times to the whole job."""
