"""What runs in a gang's controller: the cores that decide, and the driver that acts for them."""
