"""Declare the forms in which products, linear algebra and Fourier transforms are called."""

from math import inf

from gradwatch_suites.generators.forms import DEFAULT, FLAG, each, forms, in_parts, joined
from gradwatch_suites.generators.operands import constant, integers, matrix, positive, real
from gradwatch_suites.generators.variants import Treatment

X = real(2, 3)

# Products

SCALES = {"beta": [DEFAULT, 0, -0.5], "alpha": [DEFAULT, 2]}
forms(
    "x.mm(y)",
    each("x", "y", of=[(X, real(3, 2)), (real(3, 1), real(1, 2)), (real(1, 3), real(3, 1))]),
    complex_too=True,
)
forms("x.mm(x.t())", x=X)
forms(
    "x.bmm(y)", each("x", "y", of=[(real(2, 2, 3), real(2, 3, 1)), (real(2, 2, 1), real(2, 1, 3))]),
    complex_too=True,
)
forms("x.mv(y)", x=[X, real(1, 3)], y=real(3), complex_too=True)
forms(
    "x.matmul(y)", x=[X, real(3), real(2, 2, 3), real(2, 1, 1, 3)],
    y=[real(3, 2), real(3), real(2, 3, 1)], complex_too=True,
)
for op in ["dot", "vdot", "outer", "inner"]:
    forms(f"torch.{op}(x, y)", x=real(3), y=real(3), complex_too=True)
forms("torch.inner(x, y)", x=X, y=[X, real()])
for op, left, right, result in [
    ("addmm", X, real(3, 2), (2, 2)), ("addmv", X, real(3), (2,)),
    ("addr", real(2), real(3), (2, 3)), ("addbmm", real(2, 2, 2), real(2, 2, 1), (2, 1)),
    ("baddbmm", real(2, 2, 2), real(2, 2, 1), (2, 2, 1)),
]:
    forms(
        f"x.{op}(y, z)", x=[real(*result), real(1)], y=left, z=right, beta=SCALES["beta"],
        alpha=SCALES["alpha"], complex_too=True,
    )
    forms(f"x.clone().{op}_(y, z)", x=real(*result), y=left, z=right, beta=[DEFAULT, -0.5])
forms(
    "F.linear(x, w)", x=[X, real(3), real(2, 2, 3)], w=real(2, 3), bias=[real(2), DEFAULT],
    complex_too=True, treatment=Treatment(halves=True),
)
forms("F.linear(x, w)", x=X, w=real(3))
forms(
    "F.bilinear(x, y, w)", each("x", "y", of=[(real(2, 2), X), (real(2), real(3))]),
    w=real(2, 2, 3), bias=[real(2), DEFAULT],
)
forms("torch.kron(x, y)", x=real(2, 2), y=[real(1, 3), real(2)], complex_too=True)
forms("torch.cross(x, y, dim)", x=real(3, 3), y=real(3, 3), dim=[1, 0], complex_too=True)
forms("torch.linalg.cross(x, y)", x=X, y=real(1, 3))
forms("torch.linalg.vecdot(x, y)", x=X, y=[X, real(3)], dim=[-1, 0], complex_too=True)
forms(
    "torch.tensordot(x, y, dims)", x=real(2, 2, 2), y=real(2, 2), dims=[1, 2, 0, ((0, 2), (1, 0))],
)
for equation in ["ij,kj->ik", "ij,ij->", "...j,...j->...", "ij,kl->li"]:
    forms("torch.einsum(equation, x, y)", equation=equation, x=X, y=X)
forms("torch.einsum(equation, x)", equation=["ii->i", "ii", "ij->j"], x=real(3, 3))
forms("torch.einsum('ij,ij->i', x, y)", x=X, y=real(1, 3))
forms("torch.linalg.multi_dot([x, y, z])", x=[real(2, 2), real(2)], y=X, z=[real(3, 1), real(3)])
forms("torch.linalg.vander(x)", x=X, N=[DEFAULT, 4])
forms("torch.vander(x)", x=real(3), increasing=FLAG)

# Square matrices. A matrix that must be symmetric or triangular is made so inside the expression,
# so that a finite difference stays within the constraint.

SQUARES = [matrix(3, 3), matrix(2, 2, 2), matrix(1, 1)]
SYMMETRIC = "(x + x.transpose(-1, -2)) / 2"
ANY_SQUARE = [real(3, 3), real(2, 2, 2), real(1, 1)]
forms("torch.det(x)", x=ANY_SQUARE, complex_too=True)
forms("torch.logdet(x)", x=SQUARES)
forms("torch.slogdet(x)[1]", x=ANY_SQUARE)
forms(
    in_parts("torch.linalg.slogdet(torch.complex(x, y))[part]"), op="slogdet", x=matrix(2, 2),
    y=real(2, 2), part=[0, 1],
)
forms("torch.inverse(x)", x=SQUARES, complex_too=True)
forms("torch.linalg.inv_ex(x)[0]", op="inverse", x=SQUARES[0])
forms("torch.matrix_exp(x)", x=ANY_SQUARE, complex_too=True)
forms("torch.matrix_power(x, n)", x=SQUARES[:2], n=[2, 0, 1, 3, -2])
forms("torch.linalg.cond(x, p)", x=SQUARES[0], p=[None, "fro", "nuc", 1, -1, -2, inf])
forms("torch.linalg.tensorinv(x.reshape(4, 2, 2), 1)", x=matrix(4, 4))
forms("torch.linalg.tensorsolve(x.reshape(2, 2, 4), y)", x=matrix(4, 4), y=real(2, 2))
forms(f"torch.linalg.cholesky({SYMMETRIC}, **)", x=SQUARES, upper=[DEFAULT, True])
forms(f"torch.linalg.cholesky_ex({SYMMETRIC})[0]", op="cholesky", x=SQUARES[0])
forms(f"torch.linalg.matrix_sqrth({SYMMETRIC})", x=SQUARES)
for half, upper in [("tril", False), ("triu", True)]:
    forms(f"torch.cholesky_inverse(x.{half}(), {upper})", x=SQUARES[:2])
    forms(
        f"torch.cholesky_solve(y, x.{half}(), {upper})", x=[matrix(2, 2), matrix(2, 2, 2)],
        y=[X, real(2, 2, 1)],
    )

SYSTEMS = each(
    "x", "y", of=[(matrix(2, 2), X), (matrix(2, 2, 2), real(2, 1)), (matrix(2, 2), real(2, 2, 1))],
)
ON_THE_RIGHT = each("x", "y", "left", of=[(matrix(2, 2), real(3, 2), False)])
forms(
    "torch.linalg.solve(x, y)",
    [
        *SYSTEMS, *ON_THE_RIGHT,
        *each("x", "y", of=[(matrix(3, 3), real(3)), (matrix(2, 2, 2), real(2, 2))]),
    ],
    complex_too=True,
)
forms("torch.linalg.solve_ex(x, y)[0]", SYSTEMS[:1], op="solve")
forms(
    "torch.linalg.solve_triangular(x, y)", [*SYSTEMS, *ON_THE_RIGHT], upper=FLAG,
    unitriangular=FLAG, complex_too=True,
)
forms(
    "torch.triangular_solve(y, x, **)[0]", SYSTEMS, upper=FLAG, transpose=FLAG, unitriangular=FLAG,
)
forms(
    "torch.linalg.lu_solve(x, pivots, y)", [SYSTEMS[0], SYSTEMS[2], *ON_THE_RIGHT],
    pivots=integers([2, 2], "int32"), adjoint=FLAG, complex_too=True,
)
forms("torch.lu_solve(y, x, pivots)", SYSTEMS[:1], pivots=integers([2, 2], "int32"))

# Decompositions. Each expression is blind to the signs and the order that are left open.

SHAPES = [matrix(3, 3), matrix(3, 2), matrix(2, 3), matrix(2, 2, 2)]
FULL_RANK = Treatment(
    boundary_excuse="The docs promise this gradient only at full rank, or while the rank stays."
)
DISTINCT = Treatment(
    boundary_excuse="The docs promise this gradient only for distinct eigenvalues or singular "
    "values, and for a rectangular matrix only at full rank."
)
forms(joined("torch.linalg.qr(x, **)"), op="qr", x=SHAPES, treatment=FULL_RANK, complex_too=True)
forms(joined("torch.linalg.qr(x, 'complete')"), op="qr", x=matrix(2, 3), treatment=FULL_RANK)
forms("torch.linalg.qr(x)[part]", x=SHAPES[1:3], part=[0, 1], treatment=FULL_RANK)
forms(joined("torch.linalg.lu(x)[1:]"), op="lu", x=SHAPES, treatment=FULL_RANK, complex_too=True)
forms("torch.linalg.lu(x.flip(-2))[part]", x=SHAPES[:3], part=[1, 2], treatment=FULL_RANK)
forms("torch.linalg.lu_factor(x.flip(-2))[0]", x=SHAPES, treatment=FULL_RANK)
forms(
    joined("torch.lu_unpack(x, pivots)[1:]"), op="lu_unpack", x=[real(2, 2), real(3, 2), X],
    pivots=integers([2, 2], "int32"),
)
forms(
    "torch.lu_unpack(x, pivots)[part]", x=[real(3, 2), X], pivots=integers([2, 2], "int32"),
    part=[1, 2],
)
forms(
    joined("torch.linalg.polar(x)"), op="linalg_polar", x=[*SHAPES[:2], SHAPES[3]],
    treatment=FULL_RANK,
)
forms("torch.linalg.pinv(x)", x=SHAPES, treatment=FULL_RANK, complex_too=True)
forms(f"torch.linalg.pinv({SYMMETRIC}, hermitian=True)", x=SQUARES[:2], treatment=FULL_RANK)
forms("torch.pinverse(x)", op="pinv", x=SHAPES[1:3], treatment=FULL_RANK)
forms(
    "torch.linalg.lstsq(x, y, **)[0]",
    each(
        "x", "y",
        of=[
            (matrix(3, 2), real(3, 2)), (matrix(2, 3), real(2, 1)),
            (matrix(2, 2, 2), real(2, 2, 1)), (matrix(3, 2), real(3)),
        ],
    ),
    driver=["gelsd", "gels"], treatment=FULL_RANK,
)
forms(
    "torch.linalg.lstsq(x, y, **)[0]", x=matrix(3, 2), y=real(3, 2), driver=[DEFAULT, "gelss"],
    treatment=FULL_RANK,
)
forms(
    "torch.linalg.lstsq(x, y, driver='gelsd')[1]", x=matrix(3, 2), y=real(3, 2),
    treatment=FULL_RANK,
)
forms("torch.linalg.svdvals(x)", x=SHAPES, complex_too=True)
forms(
    "(lambda u, s, v: u * s.exp().unsqueeze(-2) @ v)(*torch.linalg.svd(x, False))", op="svd",
    x=SHAPES, treatment=DISTINCT, complex_too=True,
)
forms(
    "torch.linalg.svd(x, full)[part][..., :2, :2] ** 2", x=SHAPES[1:3], full=FLAG, part=[0, 2],
    treatment=DISTINCT,
)
forms("torch.svd(x)[part] ** 2", x=SHAPES[:3], part=[0, 1, 2], treatment=DISTINCT)
forms(f"torch.linalg.eigvalsh({SYMMETRIC}, **)", x=SQUARES[:2], UPLO=["L", "U"])
forms(
    f"torch.linalg.eigh({SYMMETRIC}, **)[part] ** 2", x=SQUARES[:2], UPLO=["L", "U"], part=[1, 0],
    treatment=DISTINCT,
)
forms(
    "torch.linalg.eigvals(x).exp().sum(-1).real", x=[*SQUARES[:2], real(3, 3)], treatment=DISTINCT,
)
forms(
    "(lambda w, v: (v * w.exp().unsqueeze(-2) @ v.inverse()).real)(*torch.linalg.eig(x))", op="eig",
    x=[*SQUARES[:2], real(3, 3)], treatment=DISTINCT,
)
REFLECTORS = each(
    "x", "tau", of=[(real(3, 2), real(2)), (real(3, 3), real(2)), (real(2, 2, 2), real(2, 1))],
)
forms(
    "torch.linalg.householder_product(x, tau)", REFLECTORS, complex_too=True,
    treatment=Treatment(at={"where tau is 1": {"tau": 1}}),
)
forms(
    "torch.ormqr(x, tau, y)", x=real(3, 2), tau=real(2), y=real(3, 3), left=[True, False],
    transpose=FLAG,
)

# Fourier transforms. A length of 4 has a Nyquist bin, and a length of 3 or 5 has none.

COMPLEX = "torch.complex(x, y)"
for op, argument in [
    ("fft", COMPLEX), ("ifft", COMPLEX), ("rfft", "x"), ("ihfft", "x"), ("irfft", COMPLEX),
    ("hfft", COMPLEX),
]:
    given = [{"x": X, "y": X} if argument == COMPLEX else {"x": real(2, 4)}]
    sizes = each(
        "n", "dim", "norm",
        of=[
            (DEFAULT, DEFAULT, DEFAULT), (5, DEFAULT, "ortho"), (2, DEFAULT, "forward"),
            (3, 0, DEFAULT), (6, DEFAULT, DEFAULT),
        ],
    )
    forms(in_parts(f"torch.fft.{op}({argument}, **)"), given, sizes, op=op)
    for suffix, sizes in [
        ("2", each("s", "norm", of=[(DEFAULT, DEFAULT), ((3, 2), "ortho"), ((2, 5), "forward")])),
        (
            "n",
            each(
                "s", "dim", "norm",
                of=[
                    (DEFAULT, DEFAULT, "forward"), ((3, 3), (1, 0), DEFAULT),
                    (DEFAULT, (0,), "ortho"),
                ],
            ),
        ),
    ]:
        forms(in_parts(f"torch.fft.{op}{suffix}({argument}, **)"), given, sizes, op=op + suffix)
for op in ["fft", "ifft", "fft2", "fftn"]:
    forms(in_parts(f"torch.fft.{op}(x)"), op=op, x=[X, real(2, 4)])
for op in ["fftshift", "ifftshift"]:
    forms(f"torch.fft.{op}(x)", x=X, dim=[DEFAULT, 1])
forms(
    in_parts("torch.stft(x, 4, hop, return_complex=True, **)"),
    [{}, {"center": False}, {"pad_mode": "constant"}],
    [{}, {"window": positive(4)}, {"win_length": 3, "window": constant([0.5, 1, 0.5])}], op="stft",
    x=real(1, 6), hop=[2, 3], normalized=FLAG, onesided=[True, False],
)
forms(
    f"torch.istft({COMPLEX}, 4, 2)", x=real(3, 3), y=real(3, 3), window=[DEFAULT, positive(4)],
    center=[True, False], normalized=FLAG, length=[DEFAULT, 3],
)
