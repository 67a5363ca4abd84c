"""The detection stage, which runs on the host after a Plan: its results vary in number."""
