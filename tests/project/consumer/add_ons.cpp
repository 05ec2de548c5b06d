// Only the targets are under test here, so this compiles none of lend.
#include <hiredis/read.h>
#include <libpq-fe.h>
#include <openssl/ssl.h>

int main() {
    redisReaderFree(redisReaderCreateWithFunctions(nullptr));
    return PQlibVersion() > 0 && TLS_client_method() != nullptr ? 0 : 1;
}
