"""Value propagation: following a tensor's elements, or their range, through operators."""
