"""Prediction on whole scenes: the Detector, test-time augmentation and export."""
