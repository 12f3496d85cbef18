// Writes a file to a logical unit with libiscsi, then reads the unit back and compares.
// Usage: iser_blocks INITIATOR iser://HOST/TARGET/LUN FILE

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

enum { BLOCK = 512, MOST_BLOCKS = 256 };

// In blocks: from what fits in the command's own message to what the target must fetch with an RDMA READ.
static const size_t lengths[] = {1, 8, 15, 16, 17, 128, 255, MOST_BLOCKS};
enum { LENGTHS = sizeof lengths / sizeof *lengths };

static unsigned char piece[MOST_BLOCKS * BLOCK];

// Reads the file's next piece, and returns its length in bytes.
static uint32_t next_piece(FILE *file, size_t turn) {
    return fread(piece, BLOCK, lengths[turn % LENGTHS], file) * BLOCK;
}

static struct scsi_task *succeeded(struct iscsi_context *iscsi, struct scsi_task *task) {
    if (!task || task->status != SCSI_STATUS_GOOD) errx(1, "a command failed: %s", iscsi_get_error(iscsi));
    return task;
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: iser_blocks INITIATOR URL FILE");
    FILE *file = fopen(argv[3], "rb");
    if (!file) err(1, "%s", argv[3]);

    struct iscsi_context *iscsi = iscsi_create_context(argv[1]);
    if (!iscsi) errx(1, "cannot create a context");
    struct iscsi_url *url = iscsi_parse_full_url(iscsi, argv[2]);
    if (!url) errx(1, "%s", iscsi_get_error(iscsi));
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    // A second connection would hide a fault in the first.
    iscsi_set_noautoreconnect(iscsi, 1);
    if (iscsi_full_connect_sync(iscsi, url->portal, url->lun)) errx(1, "login: %s", iscsi_get_error(iscsi));

    uint32_t length;
    size_t block = 0;
    for (size_t turn = 0; (length = next_piece(file, turn)); turn++, block += length / BLOCK) {
        struct scsi_task *task = iscsi_write16_sync(iscsi, url->lun, block, piece, length, BLOCK, 0, 0, 0, 0, 0);
        scsi_free_scsi_task(succeeded(iscsi, task));
    }

    // Starting at another length cuts the pieces in other places.
    rewind(file);
    block = 0;
    for (size_t turn = 3; (length = next_piece(file, turn)); turn++, block += length / BLOCK) {
        struct scsi_task *task = iscsi_read16_sync(iscsi, url->lun, block, length, BLOCK, 0, 0, 0, 0, 0);
        struct scsi_data data = succeeded(iscsi, task)->datain;
        if (data.size != (int)length || memcmp(data.data, piece, length)) errx(1, "wrong data at block %zu", block);
        scsi_free_scsi_task(task);
    }

    if (iscsi_logout_sync(iscsi)) errx(1, "logout: %s", iscsi_get_error(iscsi));
    iscsi_destroy_url(url);
    iscsi_destroy_context(iscsi);
    printf("%zu blocks verified\n", block);
}
