// Qt and Windows define macros with everyday names. Each public header puts them aside with this
// file, and restores them with macros_on.hpp. So neither file has an include guard.

#pragma push_macro("forever")
#undef forever
#pragma push_macro("slots")
#undef slots
#pragma push_macro("signals")
#undef signals
#pragma push_macro("emit")
#undef emit
#pragma push_macro("min")
#undef min
#pragma push_macro("max")
#undef max

// GCC takes the frame of a coroutine template for a class that its header shares between
// translation units, and warns when that holds a user's type which is local to one.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
