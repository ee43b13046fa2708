/* A 3x3 convolution with the BatchNorm and ReLU around it, on one CPU core, in float32.

   It is F(4x4, 3x3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), whose
   names for the matrices A, B and G are kept. A 6x6 tile of the input gives 4x4 outputs for 36 products in
   place of 144. The backward pass is the transpose of the same steps.

   Images are channels-last. A few at a time go through all steps, so that they stay in the cache. */

#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16, ACCUMULATORS = 16, WIDEST = 4 };
#else
enum { LANES = 8, ACCUMULATORS = 8, WIDEST = 2 };
#endif
enum { POSITIONS = 36, TILES_AT_ONCE = 32, LINE = 16 };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int mask __attribute__((vector_size(4 * LANES)));
#define AT(pointer) (*(vec *)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for

/* One convolution; `Layer` in calls.py has the same fields. Tensors that a pass does not need are null.
   Its input is relu(norm(source) + shortcut), or `source` itself if there is no norm.
   There are 16, 32 or 64 input channels, and as many or twice as many outputs. */
typedef struct {
    long images, height, width, inputs, outputs, stride;
    const float *source, *norm, *shortcut;
    float *input;         /* Where to keep the input. Without it, the backward pass computes it again. */
    const float *filters; /* G g G' as 36 x inputs x outputs. Backward, each of the 36 is transposed. */
    float *output;
    double *sums;
    /* Backward only. `gradient` is that of the BatchNorm after the output. `slopes` has four rows, and the
       output's own gradient is gradient * slopes[0] + (output - slopes[1]) * slopes[2] + slopes[3]. */
    const float *gradient, *slopes;
    const float *bypass; /* The gradient that reaches the input through a shortcut. */
    float *filter_gradient, *norm_gradient;
} Layer;

/* BatchNorm as (value - mean) * scale + shift, for each channel. */
typedef struct { const float *mean, *scale, *shift; } Norm;

INLINE Norm norm_from(const float *rows, long channels) {
    return rows ? (Norm){rows, rows + channels, rows + 2 * channels} : (Norm){0};
}

INLINE vec normalised(vec value, Norm norm, long c) {
    return (value - AT(norm.mean + c)) * AT(norm.scale + c) + AT(norm.shift + c);
}

/* A NaN passes, as it does in torch, so that a run which diverges is seen to. */
INLINE vec where_positive(vec gate, vec value) { return (vec)((mask)value & ~(gate <= 0)); }

/* Sums over one image are float32, and those over the batch float64. */
INLINE void add_sums(double *sums, long channels, long c, vec first, vec second) {
    for (int lane = 0; lane < LANES; lane++) {
        sums[c + lane] += first[lane];
        sums[channels + c + lane] += second[lane];
    }
}

/* ---- The transforms, along one axis ---- */

INLINE void times_bt(const vec d[6], vec v[6]) {
    vec even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1], far_even = d[4] - d[2], far_odd = d[3] - d[1];
    v[0] = far_even + 4 * (d[0] - d[2]);
    v[1] = even + odd, v[2] = even - odd;
    v[3] = far_even + 2 * far_odd, v[4] = far_even - 2 * far_odd;
    v[5] = d[5] - d[3] - 4 * far_odd;
}

INLINE void times_b(const vec v[6], vec d[6]) {
    vec sum = v[1] + v[2], gap = v[1] - v[2], far_sum = v[3] + v[4], far_gap = v[3] - v[4];
    d[0] = 4 * v[0];
    d[1] = 4 * (v[5] - gap) - 2 * far_gap;
    d[2] = -far_sum - 4 * sum - 5 * v[0];
    d[3] = gap + 2 * far_gap - 5 * v[5];
    d[4] = v[0] + sum + far_sum;
    d[5] = v[5];
}

INLINE void times_at(const vec m[6], vec y[6]) {
    vec sum = m[1] + m[2], gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    y[0] = m[0] + sum + far_sum;
    y[1] = gap + 2 * far_gap;
    y[2] = sum + 4 * far_sum;
    y[3] = gap + 8 * far_gap + m[5];
}

INLINE void times_a(const vec y[6], vec m[6]) {
    vec even = y[0] + y[2], odd = y[1] + y[3], far_even = y[0] + 4 * y[2], far_odd = y[1] + 4 * y[3];
    m[0] = y[0];
    m[1] = even + odd, m[2] = even - odd;
    m[3] = far_even + 2 * far_odd, m[4] = far_even - 2 * far_odd;
    m[5] = y[3];
}

/* ---- Tiles ---- */

/* Lines of memory that the next images will need. Fetching them during arithmetic hides the wait. */
typedef struct { const float *next[6], *end[6]; int count; } Coming;

static void expect(Coming *coming, const float *tensor, long image_size, long first, long last) {
    if (!tensor) return;
    coming->next[coming->count] = tensor + first * image_size;
    coming->end[coming->count++] = tensor + last * image_size;
}

INLINE void fetch(Coming *coming, int lines) {
    for (; coming->count; coming->count--) {
        const float **next = coming->next + coming->count - 1;
        if (*next >= coming->end[coming->count - 1]) continue;
        UNROLLED(int line = 0; line < lines; line++) __builtin_prefetch(*next + line * LINE, 0, 2);
        *next += lines * LINE;
        return;
    }
}

/* One image, with room for its border and for whole tiles, and the transformed tiles of several. */
typedef struct { long channels, row, tile; float *canvas, *tiles; } Side;

typedef struct {
    long down, across, images, tiles, out_height, out_width, in_size, out_size;
    Side in, in_gradient, out;
    Coming *coming;
    float *memory;
} Work;

INLINE int start(Work *work, Layer layer) {
    long down = (layer.height + 3) / 4, across = (layer.width + 3) / 4, each = down * across;
    long images = (TILES_AT_ONCE + each - 1) / each, tiles = (images * each + 15) / 16 * 16;
    long row = 4 * across + 2, pixels = (4 * down + 2) * row;
    /* The extra line spreads the tiles over the cache's sets. */
    Side in = {layer.inputs, row * layer.inputs, POSITIONS * layer.inputs + LINE};
    Side out = {layer.outputs, row * layer.outputs, POSITIONS * layer.outputs + LINE};
    long size = pixels * (2 * in.channels + out.channels) + tiles * (in.tile + out.tile);
    float *memory = aligned_alloc(4 * LINE, 4 * size);
    if (!memory) return 0;
    memset(memory, 0, 4 * size);
    in.tiles = memory, out.tiles = in.tiles + tiles * in.tile;
    in.canvas = out.tiles + tiles * out.tile, out.canvas = in.canvas + pixels * in.channels;
    Side in_gradient = in;
    in_gradient.canvas = out.canvas + pixels * out.channels;
    long out_height = (layer.height - 1) / layer.stride + 1, out_width = (layer.width - 1) / layer.stride + 1;
    long in_size = layer.height * layer.width * in.channels, out_size = out_height * out_width * out.channels;
    *work = (Work){down, across, images, tiles, out_height, out_width, in_size, out_size,
                   in, in_gradient, out, .memory = memory};
    return 1;
}

/* Applies `along` to both axes of each tile of an image: from the canvas to the tiles, or back. */
INLINE void transform(Work *work, Side side, long image, void along(const vec *, vec *), int size, int back) {
    int from = back ? 6 : size, to = back ? size : 6;
    float *tile = side.tiles + image * work->down * work->across * side.tile;
    long from_row = back ? 6 * side.channels : side.row, to_row = back ? side.row : 6 * side.channels;
    for (long y = 0; y < work->down; y++)
        for (long x = 0; x < work->across; x++, tile += side.tile)
            for (long c = 0; c < side.channels; c += LANES) {
                float *pixel = side.canvas + 4 * (y * side.row + x * side.channels) + c;
                float *source = back ? tile + c : pixel, *target = back ? pixel : tile + c;
                vec half[6][6], line[6], result[6];
                UNROLLED(int j = 0; j < from; j++) {
                    UNROLLED(int i = 0; i < from; i++) line[i] = AT(source + i * from_row + j * side.channels);
                    along(line, result);
                    UNROLLED(int i = 0; i < to; i++) half[i][j] = result[i];
                }
                UNROLLED(int i = 0; i < to; i++) {
                    along(half[i], result);
                    UNROLLED(int j = 0; j < to; j++) {
                        float *place = target + i * to_row + j * side.channels;
                        /* Input tiles overlap, so their gradients add up. */
                        if (back && size == 6) result[j] += AT(place);
                        AT(place) = result[j];
                    }
                }
                fetch(work->coming, 6);
            }
}

/* ---- Matrix products ---- */

/* c (rows x columns) = a b, or c += a b. a's elements lie `row_step` and `depth_step` apart. */
INLINE void product(const float *a, long row_step, long depth_step, const float *b, long b_row, float *c,
                    long c_row, long rows, long depth, long columns, int adds, Coming *coming) {
    const int wide = columns / LANES < WIDEST ? columns / LANES : WIDEST, tall = ACCUMULATORS / wide;
    for (long row = 0; row < rows; row += tall)
        for (long column = 0; column < columns; column += wide * LANES) {
            vec sums[ACCUMULATORS];
            UNROLLED(int i = 0; i < ACCUMULATORS; i++) sums[i] = (vec){0};
            for (long eight = 0; eight < depth; eight += 8) {
                fetch(coming, 6);
                _Pragma("GCC unroll 1") for (long k = eight; k < eight + 8; k++)
                    UNROLLED(int i = 0; i < tall; i++)
                        UNROLLED(int j = 0; j < wide; j++)
                            sums[i * wide + j] += a[(row + i) * row_step + k * depth_step] *
                                                  AT(b + k * b_row + column + j * LANES);
            }
            UNROLLED(int i = 0; i < tall; i++)
                UNROLLED(int j = 0; j < wide; j++) {
                    float *place = c + (row + i) * c_row + column + j * LANES;
                    if (adds) sums[i * wide + j] += AT(place);
                    AT(place) = sums[i * wide + j];
                }
        }
}

INLINE void products(Work *work, const float *filters, float *filter_gradient) {
    long inputs = work->in.channels, outputs = work->out.channels;
    long in_tile = work->in.tile, out_tile = work->out.tile;
    for (long p = 0; p < POSITIONS; p++) {
        float *in = work->in.tiles + p * inputs, *out = work->out.tiles + p * outputs;
        long at = p * inputs * outputs;
        if (!filter_gradient) {
            product(in, in_tile, 1, filters + at, outputs, out, out_tile, work->tiles, inputs, outputs, 0, work->coming);
            continue;
        }
        product(in, 1, in_tile, out, out_tile, filter_gradient + at, outputs, inputs, work->tiles, outputs, 1, work->coming);
        if (filters) product(out, out_tile, 1, filters + at, inputs, in, in_tile, work->tiles, outputs, inputs, 0, work->coming);
    }
}

/* ---- One image: the `n`th of the batch, and the `slot`th of those in the tiles ---- */

INLINE void read_input(Work *work, Layer layer, long n, long slot) {
    Side in = work->in;
    Norm norm = norm_from(layer.norm, in.channels);
    long length = layer.width * in.channels;
    for (long y = 0, first = n * work->in_size; y < layer.height; y++, first += length) {
        float *row = in.canvas + (y + 1) * in.row + in.channels;
        for (long c = 0; c < in.channels; c += LANES)
            for (long at = c; at < length; at += in.channels) {
                vec value = AT(layer.source + first + at);
                if (layer.norm) {
                    value = normalised(value, norm, c);
                    if (layer.shortcut) value += AT(layer.shortcut + first + at);
                    value = where_positive(value, value);
                    if (layer.input) AT(layer.input + first + at) = value;
                }
                AT(row + at) = value;
            }
    }
    transform(work, in, slot, times_bt, 6, 0);
}

INLINE void write_output(Work *work, Layer layer, long n, long slot) {
    Side out = work->out;
    transform(work, out, slot, times_at, 4, 1);
    for (long c = 0; c < out.channels; c += LANES) {
        vec sum = {0}, squares = {0}, origin = AT((n ? layer.output : out.canvas) + c);
        for (long y = 0, at = n * work->out_size + c; y < work->out_height; y++)
            for (long x = 0; x < work->out_width; x++, at += out.channels) {
                vec value = AT(out.canvas + layer.stride * (y * out.row + x * out.channels) + c);
                AT(layer.output + at) = value;
                sum += value - origin, squares += (value - origin) * (value - origin);
            }
        add_sums(layer.sums, out.channels, c, sum, squares);
    }
}

INLINE void read_gradient(Work *work, Layer layer, long n, long slot) {
    Side out = work->out;
    Norm through_statistics = norm_from(layer.slopes + out.channels, out.channels);
    for (long c = 0; c < out.channels; c += LANES)
        for (long y = 0, at = n * work->out_size + c; y < work->out_height; y++)
            for (long x = 0; x < work->out_width; x++, at += out.channels)
                AT(out.canvas + layer.stride * (y * out.row + x * out.channels) + c) =
                    AT(layer.gradient + at) * AT(layer.slopes + c) +
                    normalised(AT(layer.output + at), through_statistics, c);
    transform(work, out, slot, times_a, 4, 0);
}

INLINE void write_gradient(Work *work, Layer layer, long n, long slot) {
    Side in = work->in_gradient;
    Norm norm = norm_from(layer.norm, in.channels);
    memset(in.canvas, 0, 4 * (4 * work->down + 2) * in.row);
    transform(work, in, slot, times_b, 6, 1);
    for (long c = 0; c < in.channels; c += LANES) {
        vec sum = {0}, moment = {0};
        for (long y = 0, at = n * work->in_size + c; y < layer.height; y++)
            for (long x = 0; x < layer.width; x++, at += in.channels) {
                vec value = AT(in.canvas + (y + 1) * in.row + (x + 1) * in.channels + c);
                vec source = AT(layer.source + at);
                if (layer.bypass) value += AT(layer.bypass + at);
                if (layer.input) value = where_positive(AT(layer.input + at), value);
                else value = where_positive(normalised(source, norm, c), value);
                AT(layer.norm_gradient + at) = value;
                sum += value, moment += value * (source - AT(norm.mean + c));
            }
        add_sums(layer.sums, in.channels, c, sum, moment);
    }
}

/* ---- What Python calls. Each returns 0 if memory ran out. ---- */

INLINE long least(long a, long b) { return a < b ? a : b; }

/* `sums` gains each channel's sum of output - output[0], and of its square. Taken about a value of the data,
   they do not cancel in the variance. */
INLINE int forward_pass(Layer layer) {
    Work work;
    if (!start(&work, layer)) return 0;
    for (long first = 0; first < layer.images; first += work.images) {
        long last = least(first + work.images, layer.images), then = least(last + work.images, layer.images);
        Coming coming = {0};
        work.coming = &coming;
        expect(&coming, layer.input, work.in_size, last, then);
        expect(&coming, layer.shortcut, work.in_size, last, then);
        expect(&coming, layer.source, work.in_size, last, then);
        expect(&coming, layer.output, work.out_size, first, last);
        for (long n = first; n < last; n++) read_input(&work, layer, n, n - first);
        products(&work, layer.filters, NULL);
        for (long n = first; n < last; n++) write_output(&work, layer, n, n - first);
    }
    free(work.memory);
    return 1;
}

/* `filter_gradient` gains that of G g G'. With a norm, `norm_gradient` becomes that of its result, and `sums`
   gains each channel's sum of it, and of it times source - mean. */
INLINE int backward_pass(Layer layer) {
    Layer reading = layer;
    if (layer.input) reading.source = layer.input, reading.norm = NULL;
    Work work;
    if (!start(&work, layer)) return 0;
    for (long first = 0; first < layer.images; first += work.images) {
        long last = least(first + work.images, layer.images), then = least(last + work.images, layer.images);
        Coming coming = {0};
        work.coming = &coming;
        expect(&coming, layer.output, work.out_size, last, then);
        expect(&coming, layer.gradient, work.out_size, last, then);
        expect(&coming, reading.source, work.in_size, last, then);
        expect(&coming, layer.input ? layer.source : NULL, work.in_size, first, last);
        expect(&coming, layer.bypass, work.in_size, first, last);
        expect(&coming, layer.norm_gradient, work.in_size, first, last);
        for (long n = first; n < last; n++) {
            read_input(&work, reading, n, n - first);
            read_gradient(&work, layer, n, n - first);
        }
        /* Where the last images do not fill the tiles, those before them must not count again. */
        long used = (last - first) * work.down * work.across;
        memset(work.out.tiles + used * work.out.tile, 0, 4 * (work.tiles - used) * work.out.tile);
        products(&work, layer.norm ? layer.filters : NULL, layer.filter_gradient);
        for (long n = first; layer.norm && n < last; n++) write_gradient(&work, layer, n, n - first);
    }
    free(work.memory);
    return 1;
}

/* With constant channels, the compiler keeps the sums in registers and the offsets in the instructions. */
#define IF_CHANNELS(pass, in, out) \
    if (layer.inputs == in && layer.outputs == out) return layer.inputs = in, layer.outputs = out, pass(layer);
#define EXPORT(name, pass) \
    int name(const Layer *given) { \
        Layer layer = *given; \
        IF_CHANNELS(pass, 16, 16) IF_CHANNELS(pass, 16, 32) IF_CHANNELS(pass, 32, 32) \
        IF_CHANNELS(pass, 32, 64) IF_CHANNELS(pass, 64, 64) \
        abort(); \
    }
EXPORT(forward, forward_pass)
EXPORT(backward, backward_pass)
