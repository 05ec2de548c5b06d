#pragma once

#include <string>
#include <string_view>

namespace lend::pg {

class Connection;

/// SQL that each connection prepares at its first use, and so parses and plans less often. The
/// server then keeps the types that it inferred for strings, and the value of a literal such as
/// 'now'. Any thread may use one, with any number of connections.
class Statement {
public:
    explicit Statement(std::string_view sql) : sql_(sql) {}

private:
    friend Connection;

    std::string sql_;
};

}  // namespace lend::pg
