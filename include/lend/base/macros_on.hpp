// Undoes macros_off.hpp.

#pragma pop_macro("forever")
#pragma pop_macro("slots")
#pragma pop_macro("signals")
#pragma pop_macro("emit")
#pragma pop_macro("min")
#pragma pop_macro("max")

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif
