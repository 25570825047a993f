"""One module for each command. To add one, write it here and list it in `symshape.cli`.

A module has `configure(parser)`, which adds its flags, and `run(args)`, which prints its report.
`run` may return an exit status. If it raises, the error is printed and the status is 1.
"""
