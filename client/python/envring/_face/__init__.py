"""What all faces share. A face is the class of some library, over any pool."""
