/* Every operation on every type, against what C computes. */

#include <complex.h>

#include "rig.h"

enum { KEY = 1 };

static struct node *a, *b;
static struct fid_mr *region;
static _Alignas(16) char target[1 << 17];

static void open_target(struct options options) {
    open_pair(&a, &b, options);
    OK(fi_mr_reg(domain, target, sizeof target, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
}

#define ANY_TYPE(t, v, c)                     \
    case FI_SUM: t += v; break;               \
    case FI_PROD: t *= v; break;              \
    case FI_LOR: t = t || v; break;           \
    case FI_LAND: t = t && v; break;          \
    case FI_LXOR: t = !t != !v; break;        \
    case FI_ATOMIC_READ: break;               \
    case FI_ATOMIC_WRITE: t = v; break;       \
    case FI_CSWAP: if (c == t) t = v; break;  \
    case FI_CSWAP_NE: if (c != t) t = v; break;
#define ORDERED(t, v, c)                        \
    ANY_TYPE(t, v, c)                           \
    case FI_MIN: if (v < t) t = v; break;       \
    case FI_MAX: if (v > t) t = v; break;       \
    case FI_CSWAP_LE: if (c <= t) t = v; break; \
    case FI_CSWAP_LT: if (c < t) t = v; break;  \
    case FI_CSWAP_GE: if (c >= t) t = v; break; \
    case FI_CSWAP_GT: if (c > t) t = v; break;
#define INTEGER(t, v, c)          \
    ORDERED(t, v, c)              \
    case FI_BOR: t |= v; break;   \
    case FI_BAND: t &= v; break;  \
    case FI_BXOR: t ^= v; break;  \
    case FI_MSWAP: t = (v & c) | (t & ~c); break;

/* Posts one atomic in a family, which is 0 or the flag of `fi_query_atomic`. */
static ssize_t post(uint64_t family, int type, int op, size_t count, void *values, void *compares, void *results, size_t offset) {
    if (family == 0) return fi_atomic(a->ep, values, count, NULL, 0, offset, KEY, type, op, NULL);
    if (family == FI_COMPARE_ATOMIC)
        return fi_compare_atomic(a->ep, values, count, NULL, compares, NULL, results, NULL, 0, offset, KEY, type, op, NULL);
    return fi_fetch_atomic(a->ep, op == FI_ATOMIC_READ ? NULL : values, count, NULL, results, NULL, 0, offset, KEY, type, op, NULL);
}

static int valid(uint64_t family, int type, int op, size_t *count) {
    return (family == 0 ? fi_atomicvalid : family == FI_FETCH_ATOMIC ? fi_fetch_atomicvalid : fi_compare_atomicvalid)(a->ep, type, op, count);
}

/* Each of three values as the target, the operand and the compare value, aligned and not. */
#define CHECK_TYPE(C, type, RULES, odd)                                                                 \
    for (int op = FI_MIN; op <= FI_MSWAP; op++)                                                         \
        for (uint64_t family = 0; family <= FI_COMPARE_ATOMIC; family += FI_FETCH_ATOMIC) {             \
            const C samples[] = {0, (C)-3, odd};                                                        \
            C before[27], values[27], compares[27], results[27], after[27];                             \
            int defined = (op >= FI_CSWAP) == (family == FI_COMPARE_ATOMIC) && (family || op != FI_ATOMIC_READ); \
            for (int i = 0; i < 27; i++) {                                                              \
                after[i] = before[i] = samples[i % 3], values[i] = samples[i / 3 % 3], compares[i] = samples[i / 9]; \
                switch (op) { RULES(after[i], values[i], compares[i]) default: defined = 0; }           \
            }                                                                                           \
            size_t count, offset = op % 2;                                                              \
            struct fi_atomic_attr attributes;                                                           \
            memcpy(target + offset, before, sizeof before);                                             \
            EQUAL(valid(family, type, op, &count), defined ? 0 : -FI_EOPNOTSUPP);                       \
            EQUAL(fi_query_atomic(domain, type, op, &attributes, family), defined ? 0 : -FI_EOPNOTSUPP); \
            EQUAL(post(family, type, op, 27, values, compares, results, offset), defined ? 0 : -FI_EOPNOTSUPP); \
            if (!defined) continue;                                                                     \
            EQUAL(next(a).flags, FI_ATOMIC | (family ? FI_READ : FI_WRITE));                            \
            CHECK(attributes.size == sizeof(C) && attributes.count == count);                           \
            CHECK(!family || !memcmp(results, before, sizeof before));                                  \
            memcpy(results, target + offset, sizeof results);                                           \
            for (int i = 0; i < 27; i++) CHECK(results[i] == after[i]);                                 \
        }

TEST(every_operation_computes_what_c_does) {
    open_target((struct options){0});
    CHECK_TYPE(int8_t, FI_INT8, INTEGER, 100)
    CHECK_TYPE(uint8_t, FI_UINT8, INTEGER, 100)
    CHECK_TYPE(int16_t, FI_INT16, INTEGER, 30000)
    CHECK_TYPE(uint16_t, FI_UINT16, INTEGER, 30000)
    CHECK_TYPE(int32_t, FI_INT32, INTEGER, 40000)
    CHECK_TYPE(uint32_t, FI_UINT32, INTEGER, 1 << 30)
    CHECK_TYPE(int64_t, FI_INT64, INTEGER, 3000000000)
    CHECK_TYPE(uint64_t, FI_UINT64, INTEGER, 1ull << 62)
    CHECK_TYPE(__int128, FI_INT128, INTEGER, 1ull << 63)
    CHECK_TYPE(unsigned __int128, FI_UINT128, INTEGER, 1ull << 63)
    CHECK_TYPE(float, FI_FLOAT, ORDERED, 0.1f)
    CHECK_TYPE(double, FI_DOUBLE, ORDERED, 0.1)
    CHECK_TYPE(float complex, FI_FLOAT_COMPLEX, ANY_TYPE, 1.5f + 2 * I)
    CHECK_TYPE(double complex, FI_DOUBLE_COMPLEX, ANY_TYPE, 2.5 * I)
    OK(fi_close(&region->fid));
}

TEST(longest_atomic_spans_buffers_and_ranges) {
    size_t count;
    open_target((struct options){0});
    OK(fi_fetch_atomicvalid(a->ep, FI_UINT8, FI_SUM, &count));
    memcpy(target, outgoing, count);
    struct fi_ioc values[] = {{outgoing, 5}, {outgoing + 5, count - 5}}, results[] = {{incoming, 999}, {incoming + 999, count - 999}};
    struct fi_rma_ioc ranges[] = {{0, 700, KEY}, {700, count - 700, KEY}};
    struct fi_msg_atomic message = {values, NULL, 2, 0, ranges, 2, FI_UINT8, FI_BXOR, NULL, 77};
    OK(fi_fetch_atomicmsg(a->ep, &message, results, NULL, 2, FI_REMOTE_CQ_DATA));
    struct fi_cq_tagged_entry seen = next(b);
    CHECK(seen.flags == (FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && seen.data == 77 && seen.len == count);
    next(a);
    CHECK(received(count) && !memcmp(target, incoming, count));
    EQUAL(fi_atomic(a->ep, outgoing, count + 1, NULL, 0, 0, KEY, FI_UINT8, FI_SUM, NULL), -FI_EMSGSIZE);
    OK(fi_close(&region->fid));
}

TEST(atomics_keep_their_order_and_outlive_their_endpoint) {
    enum { ATOMICS = 5000 };
    static uint64_t earlier[ATOMICS];
    uint64_t one = 1;
    open_target((struct options){.caps = FI_ATOMIC, .counted = FI_READ | FI_WRITE, .bind_flags = FI_SELECTIVE_COMPLETION});
    for (int i = 0; i < ATOMICS; i++) OK(fi_fetch_atomic(a->ep, &one, 1, NULL, &earlier[i], NULL, 0, 0, KEY, FI_UINT64, FI_SUM, NULL));
    while (fi_cntr_read(a->counter) != ATOMICS) pump();
    for (int i = 0; i < ATOMICS; i++) EQUAL(earlier[i], i);
    for (int i = 0; i < ATOMICS; i++) OK(fi_inject_atomic(a->ep, &one, 1, 0, 0, KEY, FI_UINT64, FI_SUM));
    close_node(a);
    memcpy(&one, target, sizeof one);
    EQUAL(one, 2 * ATOMICS);
    OK(fi_close(&region->fid));
}
