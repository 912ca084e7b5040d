"""What figures of any kind share: colours, labels, axes and views of the sky."""
