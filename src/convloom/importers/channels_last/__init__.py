"""What TensorFlow and TFLite share: their operators, and turning NHWC graphs into NCHW ones."""
