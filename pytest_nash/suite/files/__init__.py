"""A reader for each kind of data file. Each streams, so a file of any size takes little memory."""
