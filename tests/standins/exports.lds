{
  global: cu*; __cuda*; nccl*; nvml*;
  local: *;
};
