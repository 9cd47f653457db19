// Accesses that cannot race, and votes. It follows shim.h.

enum { VOLATILE_ = 8 };
extern "C" {
#define VOLATILE_HOOKS_(size) \
    UNCHECKED_ void __tsan_volatile_read##size(void* at) { host_->access(host_, at, size, VOLATILE_); } \
    UNCHECKED_ void __tsan_volatile_write##size(void* at) { host_->access(host_, at, size, VOLATILE_ | WRITE_); }
VOLATILE_HOOKS_(1) VOLATILE_HOOKS_(2) VOLATILE_HOOKS_(4) VOLATILE_HOOKS_(8)
}

enum { VOTE_ = 4 };
#define __ballot_sync(mask, is_set) meet_((mask) == ~0u ? VOTE_ : PARTIAL_MASK_, (bool)(is_set), 0)
static inline unsigned long long __ballot(bool is_set) {
    unsigned long long low = meet_(VOTE_, is_set, 0);
    return low | (unsigned long long)meet_(VOTE_, is_set, 32) << 32;
}
