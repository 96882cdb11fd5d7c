"""Looking into files, and finding and repairing damage."""
