#!/usr/bin/env bash
# Starts a Ceph cluster of one monitor and one OSD that speak only RDMA, then stores objects and fetches them.
# Usage: ceph.sh DIRECTORY [SETTINGS]. The directory holds Ceph's plugins; the settings are lines of ceph.conf.
set -euo pipefail

fsid=$(</proc/sys/kernel/random/uuid)
export CEPH_CONF=$PWD/ceph.conf
cat >"$CEPH_CONF" <<EOF
[global]
ms_type = async+rdma
ms_async_rdma_device_name = ghost0
# The defaults work too, but let each process register 4 GiB, and spin for a millisecond after each message.
ms_async_rdma_receive_buffers = 1024
ms_async_rdma_receive_queue_len = 256
ms_async_rdma_send_buffers = 128
ms_async_rdma_polling_us = 0
${2:-}

fsid = $fsid
mon_host = v2:127.0.0.1:3300
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
mon_data = $PWD/mon
mon_data_avail_crit = 0
osd_data = $PWD/osd
osd_objectstore = memstore
osd_pool_default_size = 1
osd_crush_chooseleaf_type = 0
run_dir = $PWD
crash_dir = $PWD
keyring = /dev/null
log_to_file = false
mon_cluster_log_to_file = false
plugin_dir = $1/ceph
erasure_code_dir = $1/ceph/erasure-code
osd_class_dir = $1/rados-classes
EOF

mkdir mon osd
ceph-mon --id a --mkfs >&2
ceph-mon --id a --foreground >&2 &
monitor=$!
ceph osd create >&2
ceph osd pool create objects 1 >&2
ceph-osd --id 0 --mkfs >&2
ceph-osd --id 0 --foreground >&2 &
osd=$!

for size in 1 131073 16777216; do
  head -c "$size" /dev/urandom >stored
  rados --pool objects put "object-$size" stored
  rados --pool objects get "object-$size" fetched
  cmp stored fetched
  echo "$size bytes verified"
done

for daemon in "$osd" "$monitor"; do
  kill "$daemon"
  wait "$daemon"
done
