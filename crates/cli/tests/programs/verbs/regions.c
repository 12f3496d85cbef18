/* Windows, changes to a region, on-demand paging and device memory. */
#include "rig.h"

enum { PAGED = RIG_ACCESS | IBV_ACCESS_ON_DEMAND };

static const struct rig_opts plain;

/* Writes 64 bytes of a fresh pattern from a, and checks the status and, if it is given, where they land. */
static void check_write(struct rig_pair *p, uint64_t addr, uint32_t rkey, enum ibv_wc_status status, void *lands)
{
	static unsigned seed;

	rig_fill(p->a.buf, 64, ++seed);
	rig_rdma(&p->a, IBV_WR_RDMA_WRITE, seed, 64, addr, rkey);
	rig_expect("the write", p->a.scq, seed, status);
	if (lands)
		rig_check_fill("what was written", lands, 64, seed);
}

static struct ibv_mw_bind_info part_of_b(struct rig_pair *p, int region_access)
{
	struct ibv_mr *mr = MAKE(ibv_reg_mr(p->b.dev->pd, p->b.buf, RIG_BUF, IBV_ACCESS_LOCAL_WRITE | region_access));
	return (struct ibv_mw_bind_info){ mr, (uintptr_t)p->b.buf + 100, 64, IBV_ACCESS_REMOTE_WRITE };
}

static void a_type_1_window_is_bound_and_unbound(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(p->b.dev->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, part_of_b(p, IBV_ACCESS_MW_BIND) };
	struct ibv_mw_bind unbind = { .wr_id = 2, .send_flags = IBV_SEND_SIGNALED };
	uint32_t key = ibv_inc_rkey(mw->rkey);

	MUST(ibv_bind_mw(p->b.qp, mw, &bind));
	CHECK_EQ("opcode", rig_done("the bind", p->b.scq, 1).opcode, IBV_WC_BIND_MW);
	CHECK_EQ("rkey", mw->rkey, key);
	check_write(p, bind.bind_info.addr, key, IBV_WC_SUCCESS, p->b.buf + 100);
	REFUSED(ibv_dereg_mr(bind.bind_info.mr), EBUSY);
	FAILS(ibv_rereg_mr(bind.bind_info.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_CMD, EBUSY);

	MUST(ibv_bind_mw(p->b.qp, mw, &unbind));
	rig_done("the unbind", p->b.scq, 2);
	MUST(ibv_dereg_mr(bind.bind_info.mr));
	check_write(p, bind.bind_info.addr, key, IBV_WC_REM_ACCESS_ERR, NULL);
	MUST(ibv_dealloc_mw(mw));
}

static uint32_t bind_type_2(struct rig_pair *p, struct ibv_mw *mw, uint8_t tag, struct ibv_mw_bind_info info,
			    enum ibv_wc_status status)
{
	uint32_t key = (mw->rkey & ~0xffu) | tag;
	rig_post(&p->b, (struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, key, info } }, 0);
	rig_expect("the bind", p->b.scq, 0, status);
	return key;
}

static void a_type_2_window_is_invalidated_from_either_end(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(p->b.dev->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info info = part_of_b(p, IBV_ACCESS_MW_BIND);
	uint32_t key = bind_type_2(p, mw, 0x11, info, IBV_WC_SUCCESS);

	check_write(p, info.addr, key, IBV_WC_SUCCESS, p->b.buf + 100);
	rig_recv(&p->b, 1, 1024, 8);
	rig_post(&p->a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key }, 8);
	rig_done("the send", p->a.scq, 0);
	struct ibv_wc wc = rig_done("the receive", p->b.rcq, 1);
	CHECK_EQ("wc_flags", wc.wc_flags, IBV_WC_WITH_INV);
	CHECK_EQ("invalidated_rkey", wc.invalidated_rkey, key);

	info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	key = bind_type_2(p, mw, 0x22, info, IBV_WC_SUCCESS);
	check_write(p, 0, key, IBV_WC_SUCCESS, p->b.buf + 100);
	rig_post(&p->b, (struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key }, 0);
	CHECK_EQ("opcode", rig_done("the invalidation", p->b.scq, 0).opcode, IBV_WC_LOCAL_INV);
	check_write(p, 0, key, IBV_WC_REM_ACCESS_ERR, NULL);
}

static void a_window_ends_at_its_bounds_and_frees_its_region(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(p->b.dev->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info info = part_of_b(p, IBV_ACCESS_MW_BIND);

	check_write(p, info.addr + 1, bind_type_2(p, mw, 1, info, IBV_WC_SUCCESS), IBV_WC_REM_ACCESS_ERR, NULL);
	rig_check_blank("the region", p->b.buf, RIG_BUF);
	REFUSED(ibv_dereg_mr(info.mr), EBUSY);
	MUST(ibv_dealloc_mw(mw));
	MUST(ibv_dereg_mr(info.mr));
}

static void windows_check_their_arguments(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_pd *pd = p->b.dev->pd;
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { .bind_info = part_of_b(p, 0) };
	struct ibv_send_wr no_window = { .opcode = IBV_WR_BIND_MW }, *bad = NULL;
	uint32_t key = mw->rkey;

	FAILS(ibv_alloc_mw(pd, 3), NULL, EINVAL);
	REFUSED(ibv_post_send(p->b.qp, &no_window, &bad), EINVAL);
	CHECK(bad == &no_window, "expected bad_wr to name the bind");
	REFUSED(ibv_bind_mw(rig_ud_pair()->a.qp, mw, &bind), EINVAL);
	bind.bind_info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	REFUSED(ibv_bind_mw(p->b.qp, mw, &bind), EINVAL);
	CHECK_EQ("rkey after the refusals", mw->rkey, key);
	bind_type_2(p, MAKE(ibv_alloc_mw(pd, IBV_MW_TYPE_2)), 1, bind.bind_info, IBV_WC_MW_BIND_ERR);
}

static void a_region_changes_its_memory_access_and_domain(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct ibv_pd *first = MAKE(ibv_alloc_pd(p->b.dev->ctx));
	struct ibv_mr *mr = MAKE(ibv_reg_mr(first, p->b.buf, 4096, 0));
	uint8_t *later = p->b.buf + 8192;

	MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, p->b.dev->pd, NULL, 0, RIG_ACCESS));
	MUST(ibv_dealloc_pd(first));
	check_write(p, (uintptr_t)p->b.buf, mr->rkey, IBV_WC_SUCCESS, p->b.buf);
	MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, later, 100, 0));
	CHECK(mr->pd == p->b.dev->pd && mr->addr == later && mr->length == 100, "expected the new fields");

	FAILS(ibv_rereg_mr(mr, 8, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT, EINVAL);
	FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, later, 0, 0), IBV_REREG_MR_ERR_INPUT, EINVAL);
	FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, mr->pd, NULL, 0, RIG_ACCESS), IBV_REREG_MR_ERR_INPUT, EINVAL);
	FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, RIG_REMOTE), IBV_REREG_MR_ERR_CMD, EINVAL);
	FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)8, 8, 0), IBV_REREG_MR_ERR_CMD, EFAULT);
	check_write(p, (uintptr_t)later, mr->rkey, IBV_WC_SUCCESS, later);
	check_write(p, (uintptr_t)p->b.buf, mr->rkey, IBV_WC_REM_ACCESS_ERR, NULL);
}

static uint8_t *map_page(void *where, int protection)
{
	uint8_t *page = mmap(where, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);
	MUST(page == MAP_FAILED);
	return page;
}

static void follow_the_address_space(int implicit)
{
	struct rig_pair *p = rig_rc_pair(plain);
	uint8_t *page = map_page(NULL, PROT_NONE);
	struct ibv_mr *mr = MAKE(ibv_reg_mr(p->b.dev->pd, implicit ? NULL : page, implicit ? SIZE_MAX : 4096, PAGED));
	struct ibv_sge sge = { (uintptr_t)page, 64, mr->lkey };
	struct ibv_send_wr send = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	for (int i = 0; i < 2; i++)
		check_write(p, (uintptr_t)page, mr->rkey, IBV_WC_SUCCESS, map_page(page, PROT_READ | PROT_WRITE));
	rig_fill(page, 64, 9);
	rig_recv(&p->a, 1, 1024, 64);
	MUST(ibv_post_send(p->b.qp, &send, &bad));
	rig_done("a send from the page", p->a.rcq, 1);
	rig_check_fill("what was sent", p->a.buf + 1024, 64, 9);
	map_page(page, PROT_NONE);
	check_write(p, (uintptr_t)page, mr->rkey, IBV_WC_REM_ACCESS_ERR, NULL);
	MUST(ibv_dereg_mr(mr));
}

static void an_explicit_paged_region_follows_the_address_space(void)
{
	follow_the_address_space(0);
}

static void an_implicit_paged_region_follows_the_address_space(void)
{
	follow_the_address_space(1);
}

static int advise(struct ibv_mr *mr, int advice, int flags, uint32_t length)
{
	return ibv_advise_mr(mr->pd, advice, flags, &(struct ibv_sge){ (uintptr_t)mr->addr, length, mr->lkey }, 1);
}

static void advice_brings_pages_in(void)
{
	enum { WRITE = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, FLUSH = IBV_ADVISE_MR_FLAG_FLUSH };
	struct ibv_pd *pd = rig_open()->pd;
	uint8_t *page = map_page(NULL, PROT_READ | PROT_WRITE), resident;
	struct ibv_mr *mr = MAKE(ibv_reg_mr(pd, page, 4096, PAGED));

	MUST(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, FLUSH, 4096));
	MUST(mincore(page, 4096, &resident));
	CHECK_EQ("resident before", resident & 1, 0);
	MUST(advise(mr, WRITE, FLUSH, 4096));
	MUST(mincore(page, 4096, &resident));
	CHECK_EQ("resident after", resident & 1, 1);

	REFUSED(advise(mr, 9, FLUSH, 4096), EOPNOTSUPP);
	REFUSED(advise(mr, WRITE, 2, 4096), EINVAL);
	REFUSED(advise(mr, WRITE, FLUSH, 4097), EFAULT);
	REFUSED(advise(MAKE(ibv_reg_mr(pd, page, 4096, IBV_ACCESS_ON_DEMAND)), WRITE, FLUSH, 4096), EPERM);
	REFUSED(advise(MAKE(ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE)), WRITE, FLUSH, 4096), EINVAL);
	struct ibv_mr gone = *mr;
	MUST(ibv_dereg_mr(mr));
	REFUSED(advise(&gone, WRITE, FLUSH, 4096), ENOENT);
}

static void device_memory_is_copied_and_registered(void)
{
	struct rig_pair *p = rig_rc_pair(plain);
	struct rig_dev *d = p->b.dev;
	struct ibv_device_attr_ex attr;
	uint8_t bytes[64];

	MUST(ibv_query_device_ex(d->ctx, NULL, &attr));
	size_t size = attr.max_dm_size;
	struct ibv_dm *dm = MAKE(ibv_alloc_dm(d->ctx, &(struct ibv_alloc_dm_attr){ .length = size }));
	struct ibv_mr *mr = MAKE(ibv_reg_dm_mr(d->pd, dm, 1000, 9000, RIG_ACCESS | IBV_ACCESS_ZERO_BASED));

	rig_fill(bytes, 64, 5);
	MUST(ibv_memcpy_to_dm(dm, 1008, bytes, 64));
	rig_rdma(&p->a, IBV_WR_RDMA_READ, 1, 64, 8, mr->rkey);
	rig_done("the read", p->a.scq, 1);
	rig_check_fill("what was read", p->a.buf, 64, 5);
	check_write(p, 5000, mr->rkey, IBV_WC_SUCCESS, NULL);
	MUST(ibv_memcpy_from_dm(bytes, dm, 6000, 64));
	CHECK(!memcmp(bytes, p->a.buf, 64), "expected what was written");

	FAILS(ibv_alloc_dm(d->ctx, &(struct ibv_alloc_dm_attr){ .length = 1 }), NULL, ENOMEM);
	FAILS(ibv_alloc_dm(d->ctx, &(struct ibv_alloc_dm_attr){ 0 }), NULL, EINVAL);
	FAILS(ibv_reg_dm_mr(d->pd, dm, 0, 8, RIG_ACCESS), NULL, EINVAL);
	FAILS(ibv_reg_dm_mr(d->pd, dm, size, 8, IBV_ACCESS_ZERO_BASED), NULL, EINVAL);
	REFUSED(ibv_memcpy_to_dm(dm, size - 63, bytes, 64), EFAULT);
	REFUSED(ibv_memcpy_from_dm(bytes, dm, UINT64_MAX, 64), EFAULT);
	REFUSED(ibv_free_dm(dm), EBUSY);
	MUST(ibv_dereg_mr(mr));
	MUST(ibv_free_dm(dm));
	MAKE(ibv_alloc_dm(d->ctx, &(struct ibv_alloc_dm_attr){ .length = size }));
}

int main(int argc, char **argv)
{
	static const struct rig_case cases[] = {
		CASE(a_type_1_window_is_bound_and_unbound),
		CASE(a_type_2_window_is_invalidated_from_either_end),
		CASE(a_window_ends_at_its_bounds_and_frees_its_region),
		CASE(windows_check_their_arguments),
		CASE(a_region_changes_its_memory_access_and_domain),
		CASE(an_explicit_paged_region_follows_the_address_space),
		CASE(an_implicit_paged_region_follows_the_address_space),
		CASE(advice_brings_pages_in),
		CASE(device_memory_is_copied_and_registered),
	};
	return rig_main(argc, argv, cases, COUNT(cases));
}
