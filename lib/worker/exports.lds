{
  global: ptlaunch_*;
  local: *;
};
