#include "lib/job/layout_message.h"

#include <optional>

namespace ptlaunch {

v1::Layout ToMessage(const topology::Spec& spec) {
  v1::Layout message;
  message.set_tp(spec.tp);
  message.set_pp(spec.pp);
  message.set_cp(spec.cp);
  message.set_ep(spec.ep);
  message.set_dp(spec.dp);
  message.set_order(spec.order);
  message.set_tp_mode(spec.tp_mode);
  message.set_tp_depth(spec.tp_depth);
  message.set_virtual_pp(spec.virtual_pp);
  message.set_mics_shard_size(spec.mics_shard_size);
  message.set_mics_hierarchical(spec.mics_hierarchical);
  message.set_devices_per_node(spec.devices_per_node);
  if (spec.seed) message.set_seed(*spec.seed);
  return message;
}

topology::Spec FromMessage(const v1::Layout& message) {
  return {
      .tp = message.tp(),
      .pp = message.pp(),
      .cp = message.cp(),
      .ep = message.ep(),
      .dp = message.dp(),
      .order = message.order(),
      .tp_mode = message.tp_mode(),
      .tp_depth = message.tp_depth(),
      .virtual_pp = message.virtual_pp(),
      .mics_shard_size = message.mics_shard_size(),
      .mics_hierarchical = message.mics_hierarchical(),
      .devices_per_node = message.devices_per_node(),
      .seed = message.has_seed() ? std::optional(message.seed()) : std::nullopt,
  };
}

}  // namespace ptlaunch
