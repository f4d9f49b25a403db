//! Lets hot loops use the vector instructions of newer processors, in a binary that runs on all.

/// `work`, and all that is inlined into it, is compiled a second time for AVX2.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("lzcnt") {
        #[target_feature(enable = "avx2,bmi2,lzcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has just been seen to have these features.
        return unsafe { with_avx2(work) };
    }
    work()
}
