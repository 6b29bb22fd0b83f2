"""The reconstruction methods of convolution cameras."""
