# For a space that is typed on the command line.
{}
