# The book's classes have the names that every other table leads to.
keeps_other_names: true

ignore:
  - "trf_blocks.{layer}.att.mask"
  - "trf_blocks.{layer}.att.cos"
  - "trf_blocks.{layer}.att.sin"
  - cos
  - sin
