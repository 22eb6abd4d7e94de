#include <boost/context/fiber.hpp>

int main() {
    boost::context::fiber other([](boost::context::fiber &&first) {
        work();
        return std::move(first);
    });
    std::move(other).resume();
}
