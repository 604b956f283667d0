defaults:
  - oppg_schema
  - _self_
