// Gives each piece a legal site, and then improves the placement by simulated annealing.
// anneal.py describes the arrays. A site has four quarters and four bypass inputs.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace {

constexpr int kQuarters = 4, kSlice = 0, kLongestRun = 16;
// A slice's flip-flops share their controls. Unless those with the same ones keep together, the
// first to be placed spoil every slice for the rest, so going this much further for that is free.
constexpr float kSharingReach = 10;
constexpr float kLateness = 0.5, kLongEdge = 6;
constexpr int kLeaps = 4;

struct Point { float x, y; };
struct Site { int32_t kind, has_memory, tile; Point position; };
// `above` counts the pieces of its chain that follow, and `below` those before it.
struct Piece {
    int32_t kind, size, bypasses, clock, controls, write_enable, has_carry, pins, below, above;
};
// Beyond the length that its slack `allows`, an edge also costs by the square of the excess.
struct Edge { int32_t from, to; float weight, allows = INFINITY; };
struct Neighbour { int32_t piece; float weight, allows; };
struct Contents { int32_t count = 0, pieces[2 * kQuarters]; };
struct Step { int32_t piece, from, to; };

struct Problem {
    int32_t site_count, rows, piece_count, net_count;
    const Site* sites;
    const Piece* pieces;
    const int32_t *net_starts, *net_pieces;
    int32_t* site_of;  // -1 for a piece that has no site yet.
    Point* positions;
};

float distance(Point a, Point b) { return std::abs(a.x - b.x) + std::abs(a.y - b.y); }

float cost(const Neighbour& edge, float length) {
    const float excess = std::max(0.0f, length - edge.allows);
    return edge.weight * length + kLateness * excess * excess;
}

class Placer : Problem {
public:
    Placer(const Problem& problem, uint64_t seed)
        : Problem(problem), contents_(site_count), tile_pins_(site_count), state_(seed * 2 + 1) {
        for (int piece = 0; piece < piece_count; piece++)
            if (site_of[piece] >= 0) put(piece, site_of[piece]);
        for (int site = 0; site < site_count; site++)
            if (sites[site].kind == kSlice && site / rows == int(slice_xs_.size()))
                slice_xs_.push_back(sites[site].position.x);
    }

    // Puts a chain at the nearest sites that can take it, and says whether there were any.
    bool legalise(int first) {
        const int height = pieces[first].above + 1, kind = pieces[first].kind;
        const Point wanted = positions[first];
        int best = -1;
        float nearest = INFINITY;
        for (float reach = 4; best < 0 && reach < 4 * site_count; reach *= 2) {
            for (int bottom = 0; bottom < site_count; bottom += rows) {
                int from = bottom, to = bottom + rows - height;
                if (kind == kSlice) {
                    from = bottom + std::max(0, int(wanted.y - reach));
                    to = std::min(to, bottom + int(wanted.y + reach));
                }
                for (int site = from; site < to; site++) {
                    if (sites[site].kind != kind) continue;
                    if (std::abs(sites[site].position.x - wanted.x) > reach) break;
                    float away = distance(sites[site].position, wanted);
                    if (pieces[first].controls && !has_flip_flops(site)) away += kSharingReach;
                    // Cascades start at multiples of their length, so that they can fill a column.
                    bool free = away < nearest && away <= reach;
                    free = free && (kind == kSlice || (site - bottom) % height == 0);
                    for (int at = 0; free && at < height; at++) free = fits(first + at, site + at);
                    if (free) best = site, nearest = away;
                }
            }
        }
        for (int at = 0; best >= 0 && at < height; at++) put(first + at, best + at);
        return best >= 0;
    }

    // The cost is the length of each net's spanning tree, and of the weighted `extra` edges.
    float connect(const Edge* extra, int extra_count) {
        std::vector<Edge> edges;
        float length = 0;
        for (int net = 0; net < net_count; net++) length += span(net, edges);
        edges.insert(edges.end(), extra, extra + extra_count);
        starts_.assign(piece_count + 1, 0);
        for (const Edge& edge : edges) starts_[edge.from]++, starts_[edge.to]++;
        for (int piece = 0; piece < piece_count; piece++) starts_[piece + 1] += starts_[piece];
        neighbours_.resize(2 * edges.size());
        for (const Edge& edge : edges) {
            neighbours_[--starts_[edge.from]] = {edge.to, edge.weight, edge.allows};
            neighbours_[--starts_[edge.to]] = {edge.from, edge.weight, edge.allows};
        }
        return length;
    }

    // Tries a move for each chain that has a site. Pins of a tile beyond `easy_pins` cost extra.
    void sweep(float temperature, int reach, int easy_pins, float crowding) {
        temperature_ = temperature, easy_pins_ = easy_pins, crowding_ = crowding;
        for (int piece = 0; piece < piece_count; piece += pieces[piece].above + 1) {
            if (site_of[piece] < 0) continue;
            const Piece& first = pieces[piece];
            const bool is_slice = first.kind == kSlice;
            const bool is_large = first.above || first.size == kQuarters;
            for (int tries = is_slice && !is_large ? 1 : 4; tries; tries--) {
                const int site = site_of[piece];
                const int row = site % rows + within(is_slice ? reach + first.above : 3 * reach);
                const int target = (site / rows + within(is_slice ? reach + 1 : 2)) * rows + row;
                if (row < 0 || row >= rows || target < 0 || target >= site_count) continue;
                if (target == site || sites[target].kind != first.kind) continue;
                if (is_large || random(16) == 0) exchange_runs(site, target, first.above + 1);
                else move_piece(piece, target);
            }
            if (is_slice) leap(piece);
        }
    }

private:
    std::vector<Contents> contents_;
    std::vector<int32_t> tile_pins_, starts_;
    std::vector<Neighbour> neighbours_;
    std::vector<Step> steps_;
    std::vector<Edge> outside_;
    std::vector<float> slice_xs_;  // Of each column of slices. They come first among the sites.
    uint64_t state_;
    float temperature_ = 0, crowding_ = 0;
    int easy_pins_ = 0;

    // The same numbers on every platform, which <random>'s distributions do not promise.
    uint32_t random(uint32_t limit) {
        state_ = state_ * 6364136223846793005u + 1442695040888963407u;
        return (state_ >> 32) * limit >> 32;
    }

    int within(int reach) { return int(random(2 * reach + 1)) - reach; }

    // In a full part, small steps cannot carry a piece far. So one with an edge that is too long also
    // tries sites along that edge.
    void leap(int piece) {
        for (int at = starts_[piece]; at < starts_[piece + 1]; at++) {
            const Point from = positions[piece], to = positions[neighbours_[at].piece];
            if (distance(from, to) < std::max(kLongEdge, neighbours_[at].allows)) continue;
            for (int tries = 0; tries < kLeaps; tries++) {
                const float share = float(random(256)) / 256;
                const float x = from.x + share * (to.x - from.x) + float(within(3));
                const int row = int(from.y + share * (to.y - from.y)) + within(3);
                const auto column = std::lower_bound(slice_xs_.begin(), slice_xs_.end() - 1, x);
                const int target = int(column - slice_xs_.begin()) * rows + row;
                const Piece& own = pieces[piece];
                if (row < 0 || row >= rows || sites[target].kind != kSlice) continue;
                if (target == site_of[piece]) continue;
                if (own.above || own.size == kQuarters)
                    exchange_runs(site_of[piece], target, own.above + 1);
                else move_piece(piece, target);
            }
            return;
        }
    }

    // Prim's algorithm. `outside_` holds each remaining piece's shortest edge to the tree.
    float span(int net, std::vector<Edge>& edges) {
        int joined = net_pieces[net_starts[net]];
        outside_.clear();
        for (int at = net_starts[net] + 1; at < net_starts[net + 1]; at++)
            outside_.push_back({joined, net_pieces[at], INFINITY});
        float length = 0;
        while (!outside_.empty()) {
            Edge* shortest = &outside_[0];
            for (Edge& edge : outside_) {
                const float away = distance(positions[joined], positions[edge.to]);
                if (away < edge.weight) edge.from = joined, edge.weight = away;
                if (edge.weight < shortest->weight) shortest = &edge;
            }
            joined = shortest->to, length += shortest->weight;
            edges.push_back({shortest->from, joined, 1});
            *shortest = outside_.back();
            outside_.pop_back();
        }
        return length;
    }

    void put(int piece, int site) {
        contents_[site].pieces[contents_[site].count++] = piece;
        site_of[piece] = site, positions[piece] = sites[site].position;
        tile_pins_[sites[site].tile] += pieces[piece].pins;
    }

    void take(int piece, int site) {
        Contents& held = contents_[site];
        *std::find(held.pieces, held.pieces + held.count, piece) = held.pieces[held.count - 1];
        held.count--;
        tile_pins_[sites[site].tile] -= pieces[piece].pins;
    }

    bool has_flip_flops(int site) const {
        const Contents& held = contents_[site];
        const auto is_clocked = [&](int piece) { return pieces[piece].controls != 0; };
        return std::any_of(held.pieces, held.pieces + held.count, is_clocked);
    }

    bool fits(int piece, int site, int leaving = -1) const {
        const Piece& own = pieces[piece];
        if (sites[site].kind != own.kind) return false;
        if (own.write_enable && !sites[site].has_memory) return false;
        int size = own.size, bypasses = own.bypasses;
        for (int at = 0; at < contents_[site].count; at++) {
            if (contents_[site].pieces[at] == leaving) continue;
            const Piece& other = pieces[contents_[site].pieces[at]];
            if (own.clock && other.clock && own.clock != other.clock)
                return false;
            if (own.controls && other.controls && own.controls != other.controls) return false;
            if (own.write_enable && other.write_enable && own.write_enable != other.write_enable)
                return false;
            if (own.has_carry && other.has_carry) return false;
            size += other.size, bypasses += other.bypasses;
        }
        return size <= kQuarters && bypasses <= kQuarters;
    }

    void move_piece(int piece, int target) {
        const int site = site_of[piece];
        steps_.assign(1, {piece, site, target});
        if (!fits(piece, target)) {
            if (!contents_[target].count) return;
            const int other = contents_[target].pieces[random(contents_[target].count)];
            if (pieces[other].below || pieces[other].above) return;
            if (!fits(piece, target, other) || !fits(other, site, piece)) return;
            steps_.push_back({other, target, site});
        }
        decide();
    }

    // Whether a chain goes on from this site to the next.
    bool is_linked(int site) const {
        for (int at = 0; site >= 0 && at < contents_[site].count; at++)
            if (pieces[contents_[site].pieces[at]].above) return true;
        return false;
    }

    // Exchanges all that two runs of sites hold. The runs grow until they cut no chain.
    void exchange_runs(int site, int target, int height) {
        const int shift = target - site;
        while (is_linked(site - 1) || is_linked(site + shift - 1)) {
            if (site % rows == 0 || (site + shift) % rows == 0 || ++height > kLongestRun) return;
            site--;
        }
        if (site + std::max(shift, 0) + height >= site_count) return;
        // A run that overlaps its target slides, and what it displaces goes to its other end.
        const bool slides = std::abs(shift) < height;
        if (slides && (is_linked(site + height - 1) || is_linked(site + shift + height - 1)) &&
            (shift > 0 || is_linked(site + height - 1)))
            return;
        while (!slides && (is_linked(site + height - 1) || is_linked(site + shift + height - 1)))
            if (++height > std::min(kLongestRun, std::abs(shift))) return;
        steps_.clear();
        for (int at = site; at < site + height; at++) {
            if (!plan(at, at + shift)) return;
            const bool is_displaced = at + shift < site || at + shift >= site + height;
            const int back = !slides ? at : at + shift + (shift > 0 ? -height : height);
            if (is_displaced && !plan(at + shift, back)) return;
        }
        decide();
    }

    bool plan(int from, int to) {
        if (sites[from].kind != sites[to].kind) return false;
        for (int at = 0; at < contents_[from].count; at++) {
            const int piece = contents_[from].pieces[at];
            if (pieces[piece].write_enable && !sites[to].has_memory) return false;
            steps_.push_back({piece, from, to});
        }
        return true;
    }

    float add_pins(int site, int pins) {
        int32_t& held = tile_pins_[sites[site].tile];
        const int before = std::max(0, held - easy_pins_);
        const int after = std::max(0, (held += pins) - easy_pins_);
        return crowding_ * float(after * after - before * before);
    }

    // Makes the planned steps, if they lower the cost or the temperature allows the rise.
    void decide() {
        float rise = 0;
        for (const Step& step : steps_) {
            const Point before = positions[step.piece], after = sites[step.to].position;
            for (int at = starts_[step.piece]; at < starts_[step.piece + 1]; at++) {
                const Neighbour& edge = neighbours_[at];
                const Point other = positions[edge.piece];
                rise += cost(edge, distance(after, other)) - cost(edge, distance(before, other));
            }
            positions[step.piece] = after;
            rise += add_pins(step.from, -pieces[step.piece].pins);
            rise += add_pins(step.to, pieces[step.piece].pins);
        }
        for (const Step& step : steps_) {
            positions[step.piece] = sites[step.from].position;
            add_pins(step.from, pieces[step.piece].pins);
            add_pins(step.to, -pieces[step.piece].pins);
        }
        if (rise > 16 * temperature_) return;
        if (rise > 0 && random(1 << 24) >= (1 << 24) * std::exp(-rise / temperature_)) return;
        for (const Step& step : steps_) take(step.piece, step.from);
        for (const Step& step : steps_) put(step.piece, step.to);
    }
};

}  // namespace

// Gives sites to the chains that start at `firsts`, in that order. Returns how many found one.
extern "C" int legalise(const Problem* problem, const int32_t* firsts, int count) {
    Placer placer(*problem, 0);
    int placed = 0;
    while (placed < count && placer.legalise(firsts[placed])) placed++;
    return placed;
}

// Anneals at one temperature, and returns the length of all nets.
extern "C" float anneal(const Problem* problem, const Edge* extra, int extra_count, int seed,
                        int sweeps, float temperature, int reach, int easy_pins, float crowding) {
    constexpr int kSweepsForEachTree = 8;
    Placer placer(*problem, seed);
    for (int done = 0; done < sweeps; done++) {
        if (done % kSweepsForEachTree == 0) placer.connect(extra, extra_count);
        placer.sweep(temperature, reach, easy_pins, crowding);
    }
    return placer.connect(extra, 0);
}
