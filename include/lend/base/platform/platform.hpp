#pragma once

// All that lend's core asks of the operating system. There are two versions of it:
//
//     coarse_now       the steady clock, cheaply, and at most `longest_tick` old
//     futex_wait       sleeps while a word holds a value, for a limited time; it may return early
//     futex_wake       wakes a thread that sleeps on a word, which may be gone already
//     start_thread     starts one of lend's own threads, with a name; see also start_users_thread
//     on_fork          has a function called in a forked child
//     has_static_storage, is_in_executable      where an object, or the code that asks, lies
//
// Sockets and processes are not here: they are Linux's alone.

// Define it as 1 to use standard C++ alone on Linux too. Every unit of a program must agree.
#ifndef LEND_PORTABLE
#ifdef __linux__
#define LEND_PORTABLE 0
#else
#define LEND_PORTABLE 1
#endif
#endif

#if LEND_PORTABLE
#include <lend/base/platform/standard.hpp>
#else
#include <lend/base/platform/linux.hpp>
#endif
