"""Writing a trained model as a folder that other libraries load, and checking it before and after training."""
