"""Turn fixes into changed files: choosing, applying, showing and writing."""
