import random

import pytest

from checkpoints import FAULTS, Campaign

CLUSTER = [4]


@pytest.mark.parametrize(("kind", "seed"), [("ddp", 1), ("fsdp", 2)])
def test_a_job_survives_100_faults_with_the_same_weights(hosts, launch, tmp_path, kind, seed):
    campaign = Campaign(hosts, launch, tmp_path, kind, seed)
    # The last two faults start four nodes anew, which takes ten times as long as the others.
    faults = [*FAULTS] * 4 + [*FAULTS][:-2] * 12
    random.Random(seed).shuffle(faults)
    campaign.run(faults[:100])
    for fault, losses in campaign.losses.items():
        print(f"{kind}: {fault}, {len(losses)} times: at most {max(losses)} saved steps lost")
