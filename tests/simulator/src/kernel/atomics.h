// Accesses that cannot race, and votes. It follows shim.h.

enum { VOLATILE_ = 8 };
extern "C" {
#define VOLATILE_HOOKS_(size) \
    UNCHECKED_ void __tsan_volatile_read##size(void* at) { host_->access(host_, at, size, VOLATILE_); } \
    UNCHECKED_ void __tsan_volatile_write##size(void* at) { host_->access(host_, at, size, VOLATILE_ | WRITE_); }
VOLATILE_HOOKS_(1) VOLATILE_HOOKS_(2) VOLATILE_HOOKS_(4) VOLATILE_HOOKS_(8)
}
