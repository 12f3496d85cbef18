#!/usr/bin/env bash
# Serves a file with tgt over iSER, and has iser_blocks fill it and read it back.
# Usage: iser.sh ISER_BLOCKS
set -euo pipefail

export TGT_IPC_SOCKET=$PWD/tgtd
target=iqn.2000-01.invalid.ghostnic:disk
initiator=iqn.2000-01.invalid.ghostnic:initiator
head -c 16M /dev/urandom >data
truncate --reference data disk

# The TCP portal has another port, so that the initiator cannot reach it by mistake.
tgtd --foreground --iscsi portal=127.0.0.1:3261 --iser pool_sz_mb=128 >&2 &
server=$!
until tgtadm --mode system --op show &>/dev/null; do
  kill -0 "$server"
  sleep 0.05
done
tgtadm --lld iser --mode target --op new --tid 1 --targetname "$target"
tgtadm --lld iser --mode logicalunit --op new --tid 1 --lun 1 --backing-store "$PWD/disk"
# tgt 1.0.85 admits an initiator only if both its address and its name are bound.
tgtadm --lld iser --mode target --op bind --tid 1 --initiator-address 127.0.0.1
tgtadm --lld iser --mode target --op bind --tid 1 --initiator-name "$initiator"

"$1" "$initiator" "iser://127.0.0.1:3260/$target/1" data
cmp data disk

# The target is busy until every receive has been flushed and the connection has left time-wait.
until tgtadm --lld iser --mode target --op delete --tid 1; do
  kill -0 "$server"
  sleep 0.25
done
tgtadm --mode system --op delete
wait "$server"
