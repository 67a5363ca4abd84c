"""What a back end implements, and the Plans that it is handed."""
